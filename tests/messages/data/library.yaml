# Example sentences for the remedies of a lending library, a business that the training corpus does not cover.
renew:
  - I have renewed your loan.
  - The due date has been extended.
  - You may keep the book for longer.
  - Your borrowing period is renewed.
reserve:
  - I have reserved the book for you.
  - A copy is being held at the desk.
  - We have placed a hold on the title.
  - One has been put aside for you.
transfer:
  - We are bringing the book from another branch.
  - I have requested an interlibrary loan.
  - The title is being transferred to your library.
  - Another branch is sending it over.
forgive:
  - I have removed the fine.
  - Your overdue fine is waived.
  - You no longer owe anything for the late return.
  - The fine has been cleared.
reissue:
  - I have issued a new library card.
  - Your card is being reprinted.
  - A replacement membership card is ready.
  - We have reissued your card.
room:
  - I have booked a study room.
  - A room is reserved for your group.
  - You have the meeting room for the afternoon.
  - Your study space is confirmed.
decline:
  - Your request is declined.
  - We cannot allow this.
  - I have to refuse.
  - You are not eligible for this.
pending:
  - Please wait a few days.
  - We need more time.
  - It is still being processed.
  - Check again next week.
